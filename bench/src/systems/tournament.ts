import { availableParallelism } from 'node:os';
import { extname } from 'node:path';
import { Process } from '../process.js';
import type { ContenderName, Score } from './play.js';
import { drawSystem, TROUBLES, type System, type Trouble } from './system.js';
import type { WorkerCommands } from './worker.js';

export interface Result {
  readonly system: System;
  readonly scores: Partial<Record<ContenderName, Score>>;
}

/** Plays each system with each contender, on every core. */
export async function playAll(seeds: number[], contenders: ContenderName[]): Promise<Result[]> {
  const results = seeds.map((seed): Result => ({ system: drawSystem(seed), scores: {} }));
  const plays = results.flatMap((result) => contenders.map((name) => ({ name, ...result })));
  const work = async (): Promise<void> => {
    const worker = await Process.start<WorkerCommands>(`systems/worker${extname(import.meta.url)}`);
    for (let next = plays.shift(); next; next = plays.shift()) {
      next.scores[next.name] = await worker.ask('play', [next.system.seed, next.name]);
    }
    await worker.kill();
  };
  await Promise.all(Array.from({ length: Math.min(availableParallelism(), plays.length) }, work));
  return results;
}

export function meanOf(
  results: Result[],
  trouble: Trouble,
  name: ContenderName,
  figure: keyof Score = 'served',
): number {
  const values = results.flatMap(({ system, scores }) =>
    system.trouble === trouble ? [scores[name]?.[figure] ?? NaN] : [],
  );
  return Number((values.reduce((sum, value) => sum + value, 0) / values.length).toFixed(1));
}

/** Prints the means, and each system in which a contender of ours is well below plain timeouts. */
export function report(results: Result[], contenders: ContenderName[]): void {
  const row = (trouble: Trouble, figure?: keyof Score) =>
    Object.fromEntries(contenders.map((name) => [name, meanOf(results, trouble, name, figure)]));
  const troubles = Object.keys(TROUBLES) as Trouble[];
  const rows = [
    ...troubles.map((trouble) => [trouble, row(trouble)] as const),
    ['overload: checkouts', row('overload', 'checkouts')] as const,
    ['down: calls', row('down', 'callsWhileDown')] as const,
  ];
  console.table(
    Object.fromEntries(rows.filter(([, means]) => !Object.values(means).includes(NaN))),
  );
  for (const { system, scores } of results) {
    const { plain, ours } = scores;
    if (!plain || !ours || ours.served >= plain.served - 3) continue;
    console.log(
      `${ours.served.toFixed(1)} against ${plain.served.toFixed(1)} for plain: ${JSON.stringify(system)}`,
    );
  }
}
