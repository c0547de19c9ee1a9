import { readFileSync } from 'node:fs';

const ROWS = 12;
/** How many named retainers tell one group of objects from another. */
const RETAINERS = 3;
/** Nodes of other types are named by their content, or have V8's own names. */
const NAMED_TYPES = ['object', 'closure', 'native', 'synthetic'];

type Sizes = Map<string, { count: number; bytes: number }>;

function add(sizes: Sizes, group: string, bytes: number): void {
  const size = sizes.get(group) ?? { count: 0, bytes: 0 };
  sizes.set(group, { count: size.count + 1, bytes: size.bytes + bytes });
}

/** Walks a V8 heap snapshot from its root, so that each object has its nearest retainers. */
function census(file: string): Record<string, Sizes> {
  const { snapshot, nodes, edges, strings } = JSON.parse(readFileSync(file, 'utf8'));
  const { node_fields, edge_fields, node_types, edge_types } = snapshot.meta;
  const ofNode = (at: number, field: string) => nodes[at + node_fields.indexOf(field)];
  const ofEdge = (at: number, field: string) => edges[at + edge_fields.indexOf(field)];
  const firstEdge = new Map<number, number>();
  for (let node = 0, edge = 0; node < nodes.length; node += node_fields.length) {
    firstEdge.set(node, edge);
    edge += ofNode(node, 'edge_count') * edge_fields.length;
  }

  const [byConstructor, byRetainer]: Sizes[] = [new Map(), new Map()];
  const retainersOf = new Map<number, string[]>([[0, []]]);
  for (const [node, retainers] of retainersOf) {
    const type = node_types[0][ofNode(node, 'type')];
    const name = NAMED_TYPES.includes(type) ? strings[ofNode(node, 'name')] : `(${type})`;
    add(byConstructor, name, ofNode(node, 'self_size'));
    const group = type === 'code' ? name : [name, ...retainers].join(' < ');
    add(byRetainer, group, ofNode(node, 'self_size'));
    for (let index = 0; index < ofNode(node, 'edge_count'); index++) {
      const edge = firstEdge.get(node) + index * edge_fields.length;
      const [target, kind] = [ofEdge(edge, 'to_node'), edge_types[0][ofEdge(edge, 'type')]];
      if (kind === 'weak' || retainersOf.has(target)) continue;
      const isNamed = kind === 'property' || kind === 'context';
      const retainer = `${name}.${strings[ofEdge(edge, 'name_or_index')]}`;
      // Links of one list make one group.
      const isNew = isNamed && !retainers.includes(retainer);
      retainersOf.set(target, isNew ? [retainer, ...retainers].slice(0, RETAINERS) : retainers);
    }
  }
  return { constructor: byConstructor, retainer: byRetainer };
}

/** The lines of a report on what grew most between two heap snapshots. */
export function heapGrowth(earlyFile: string, lateFile: string): string[] {
  const [early, late] = [census(earlyFile), census(lateFile)];
  return Object.keys(late).flatMap((grouping) => {
    const rows = [...late[grouping]].map(([group, { count, bytes }]) => {
      const before = early[grouping].get(group) ?? { count: 0, bytes: 0 };
      return { group, count: count - before.count, kb: (bytes - before.bytes) / 1024 };
    });
    const most = rows.sort((a, b) => b.kb - a.kb).slice(0, ROWS);
    const lines = most.map(({ group, count, kb }) => `  ${kb.toFixed(1)} kB, ${count} x ${group}`);
    return [`growth by ${grouping}:`, ...lines];
  });
}
