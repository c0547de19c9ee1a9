// The answers that still come in time when a service is asked for ten times what it can give.
import { compare, type Row } from '../compare.js';
import { measurePeak, offerLoad, PUNCTUAL_MS } from '../goodput/load.js';
import { HANDLERS } from '../goodput/scenario.js';

const OVERLOAD = 10;
const LEAST_PUNCTUAL = 0.99;

export default async function* (): AsyncIterable<Row> {
  for (const handler of HANDLERS) {
    const peak = await measurePeak(handler);
    const load = { perSecond: OVERLOAD * peak, warmUpSeconds: 2, seconds: 15 };
    const { goodputs, punctual } = await offerLoad(handler, load);
    if (punctual < LEAST_PUNCTUAL) {
      const share = `${(100 * punctual).toFixed(1)}%`;
      console.error(
        `The machine is busy: only ${share} was sent within ${PUNCTUAL_MS} ms of plan.`,
      );
    }
    yield compare(
      { ours: goodputs, 'its capacity': goodputs.map(() => peak) },
      {
        case: `Timely answers at ten times capacity, ${handler}`,
        target: 0.94,
        unit: 'answers/s',
        better: 'higher',
      },
    );
  }
}
