/* global document, location, uPlot */
/** @import { PanelView, View } from '../view.js' */

const REFRESH_MS = 1000;
const PATIENCE_MS = 5000;
const CHART_HEIGHT = 150;
const COLOURS = ['#2f7ed8', '#e8710a', '#9b59d0', '#12a4a4', '#d6409f', '#7f9a1c'];
const AXIS = { stroke: '#7d8896', grid: { stroke: '#8882', width: 1 }, ticks: { show: false } };

/** @type {WeakMap<Element, { names: string, chart: uPlot }>} */
const charts = new WeakMap();

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {ParentNode} parent
 */
function find(tag, parent = document) {
  return /** @type {HTMLElementTagNameMap[Tag]} */ (parent.querySelector(tag));
}

/**
 * A string child becomes a text node, so no name is ever read as markup.
 * @param {string} tag
 * @param {readonly (string | Node)[]} children
 */
function element(tag, children, className = '') {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

/**
 * @param {'th' | 'td'} tag
 * @param {readonly string[]} cells
 */
function tableRow(tag, cells, tone = '') {
  const children = cells.map((cell) => element(tag, [cell]));
  return element('tr', children, tone);
}

/**
 * @param {HTMLElement} figure
 * @param {string[]} names
 */
function createChart(figure, names) {
  const lines = names.map((label, index) => {
    const stroke = COLOURS[index];
    return { label, stroke, fill: `${stroke}18`, width: 2, points: { show: false } };
  });
  /** @type {uPlot.Options} */
  const options = {
    width: figure.clientWidth,
    height: CHART_HEIGHT,
    series: [{}, ...lines],
    axes: [{ ...AXIS, size: 24, space: 90, values: '{HH}:{mm}:{ss}' }, AXIS],
    scales: { y: { range: (_chart, _min, max) => [0, Math.max(1, max * 1.1)] } },
    legend: { live: false },
    cursor: { show: false },
  };
  return new uPlot(options, [[]], figure);
}

/**
 * @param {HTMLElement} figure
 * @param {View['times']} times
 * @param {PanelView['series']} series
 */
function drawChart(figure, times, series) {
  const lines = series.length > 0 ? series : [{ name: 'none', values: times.map(() => 0) }];
  const names = lines.map(({ name }) => name);
  let drawn = charts.get(figure);
  if (drawn?.names !== names.join('\n')) {
    drawn?.chart.destroy();
    drawn = { names: names.join('\n'), chart: createChart(figure, names) };
    charts.set(figure, drawn);
  }
  drawn.chart.setSize({ width: figure.clientWidth, height: CHART_HEIGHT });
  drawn.chart.setData([[...times], ...lines.map(({ values }) => [...values])]);
}

/**
 * @param {Element} section
 * @param {PanelView} panel
 * @param {View['times']} times
 */
function drawPanel(section, { title, chartTitle, columns, rows, note, series }, times) {
  find('h2', section).textContent = title;
  find('h3', section).textContent = chartTitle;
  find('p', section).textContent = note;
  find('thead', section).replaceChildren(rows.length > 0 ? tableRow('th', columns) : '');
  find('tbody', section).replaceChildren(...rows.map((row) => tableRow('td', row.cells, row.tone)));
  drawChart(find('figure', section), times, series);
}

/** @param {Pick<View, 'tone' | 'headline' | 'findings'>} verdict */
function drawHeader({ tone, headline, findings }) {
  document.title = `${headline} · Resilience dashboard`;
  find('header').className = tone;
  find('h1').textContent = headline;
  find('ul').replaceChildren(...findings.map((finding) => element('li', [finding])));
}

/** @param {View} view */
function draw(view) {
  const main = find('main');
  main.className = '';
  drawHeader(view);
  find('small').textContent = `${view.instance} · ${new Date().toLocaleTimeString()}`;
  while (main.children.length < view.panels.length) {
    main.append(find('template').content.cloneNode(true));
  }
  view.panels.forEach((panel, index) => drawPanel(main.children[index], panel, view.times));
}

async function refresh() {
  try {
    const response = await fetch(location.origin + location.pathname + location.search, {
      headers: { accept: 'application/json' },
      signal: AbortSignal.timeout(PATIENCE_MS),
    });
    if (!response.ok) throw new Error(`status ${response.status}`);
    draw(await response.json());
  } catch (error) {
    find('main').className = 'stale';
    const findings = ['The figures below are old', String(error)];
    drawHeader({ tone: 'bad', headline: 'No answer', findings });
  }
  setTimeout(refresh, REFRESH_MS);
}

refresh();
