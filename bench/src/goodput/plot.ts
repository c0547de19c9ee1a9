import { CONTENDERS, HANDLERS, type Contender, type Handler } from './scenario.js';

export interface Point {
  handler: Handler;
  contender: Contender;
  /** Offered load and goodput, each as a multiple of the peak. */
  load: number;
  goodput: number;
  /** The deadline itself when nothing was answered in time. */
  p99Ms: number;
}

const [WIDTH, HEIGHT] = [330, 190];
const MOST_LOAD = 10;

// Colours that colour-blind readers can tell apart, and dashes for lines that coincide.
const STYLES: Record<Contender, string> = {
  'nestjs-breakwater': 'stroke="#0072b2" stroke-width="3.5"',
  'no protection': 'stroke="#555" stroke-width="2"',
  'under-pressure by delay': 'stroke="#d55e00" stroke-width="2" stroke-dasharray="7 5"',
  'under-pressure by utilisation': 'stroke="#cc79a7" stroke-width="2" stroke-dasharray="12 4 2 4"',
  'p-limit': 'stroke="#009e73" stroke-width="2.5" stroke-dasharray="2 4"',
};

const MEASURES = [
  {
    title: 'goodput, share of peak',
    top: 1,
    of: (point: Point) => point.goodput,
    label: (value: number) => `${100 * value}%`,
  },
  {
    title: 'p99 of timely answers',
    top: 1000,
    of: (point: Point) => point.p99Ms,
    label: (value: number) => `${value} ms`,
  },
];

const text = (x: number, y: number, content: string, attributes = ''): string =>
  `<text x="${x}" y="${y}" ${attributes}>${content}</text>`;

function panel(points: Point[], title: string, measure: (typeof MEASURES)[number]): string[] {
  const x = (load: number): number => Math.round((WIDTH * load) / MOST_LOAD);
  const y = (value: number): number => Math.round(HEIGHT * (1 - value / measure.top));
  const grid = [0, 0.25, 0.5, 0.75, 1].flatMap((share) => [
    `<path d="M0 ${y(share * measure.top)}h${WIDTH}" stroke="#ddd"/>`,
    text(-8, y(share * measure.top) + 4, measure.label(share * measure.top), 'text-anchor="end"'),
  ]);
  const loads = [...new Set(points.map(({ load }) => load))];
  const lines = CONTENDERS.map((contender) => {
    const corners = points
      .filter((point) => point.contender === contender)
      .map((point) => `${x(point.load)},${y(measure.of(point))}`);
    return `<polyline points="${corners.join(' ')}" fill="none" ${STYLES[contender]}/>`;
  });
  return [
    text(0, -16, title, 'font-weight="bold"'),
    ...grid,
    ...loads.map((load) => text(x(load), HEIGHT + 18, `${load}x`, 'text-anchor="middle"')),
    text(WIDTH / 2, HEIGHT + 36, 'offered load, multiple of peak', 'text-anchor="middle"'),
    ...lines,
  ];
}

/** Goodput and latency against offered load, a column for each handler, as an SVG document. */
export function plot(points: Point[]): string {
  const legend = CONTENDERS.flatMap((contender, index) => {
    const left = 75 + 240 * (index % 3);
    const top = 20 + 22 * Math.floor(index / 3);
    return [
      `<path d="M${left} ${top}h32" ${STYLES[contender]}/>`,
      text(left + 40, top + 4, contender),
    ];
  });
  const panels = HANDLERS.flatMap((handler, column) =>
    MEASURES.flatMap((measure, row) => [
      `<g transform="translate(${75 + column * (WIDTH + 95)} ${95 + row * (HEIGHT + 90)})">`,
      ...panel(
        points.filter((point) => point.handler === handler),
        `${handler}: ${measure.title}`,
        measure,
      ),
      '</g>',
    ]),
  );
  return [
    '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 860 620" font-family="sans-serif" font-size="13" fill="#222">',
    '<title>Goodput and latency under overload</title>',
    '<rect width="100%" height="100%" fill="#fff"/>',
    ...legend,
    ...panels,
    '</svg>\n',
  ].join('\n');
}
