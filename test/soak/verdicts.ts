import type { Reading } from './sample.js';
import type { Traffic } from './traffic.js';

/** How much each figure may grow. A megabyte in five minutes is 58 bytes a request. */
const ALLOWED_GROWTH = {
  dataKb: 1024,
  codeKb: 1024,
  externalKb: 512,
  handles: 3,
  sockets: 3,
  redisClients: 0,
};

/** Each shows that one path was really taken: served, queued, limited and short-circuited. */
const NEEDED_OUTCOMES = ['200', '202', '429', 'circuit_open'];
const NEEDED_ROUTES = ['POST chat', 'GET usage', 'GET exports', 'GET dashboard', 'POST dashboard'];

export interface Verdict {
  passed: boolean;
  text: string;
}

/**
 * Compares the last fifth of the run with the fifth before its middle, when the code is compiled and
 * keys expire as fast as they come. The lowest reading of each leaves out the calls in flight.
 */
export function judgeGrowth(readings: Reading[]): Verdict[] {
  const lowest = (figure: string, from: number, to: number) => {
    const part = readings.slice(from * readings.length, to * readings.length);
    return Math.min(...part.map((reading) => reading[figure]));
  };
  return Object.keys(readings[0]).map((figure) => {
    const [early, late] = [lowest(figure, 0.3, 0.5), lowest(figure, 0.8, 1)];
    const allowed = ALLOWED_GROWTH[figure];
    const text = `${figure} went from ${early} to ${late}, and may grow by ${allowed}`;
    return { passed: late - early <= allowed, text };
  });
}

export function judgeAnswers({ outcomes, served }: Traffic): Verdict {
  const total = Object.values(outcomes).reduce((sum, count) => sum + count);
  // A request that was shed at the door exercised nothing behind it.
  const mostlyShed = outcomes.overloaded > total / 2;
  const passed =
    !outcomes.unanswered &&
    !mostlyShed &&
    NEEDED_OUTCOMES.every((status) => outcomes[status] > 0) &&
    NEEDED_ROUTES.every((route) => served.has(route));
  return {
    passed,
    text: `answers ${JSON.stringify(outcomes)}, with 200 from ${[...served].join(', ')}`,
  };
}
