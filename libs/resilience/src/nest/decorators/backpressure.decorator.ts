import type {
  CallbackNames,
  DecoratorFor,
  Fitting,
  UnlessForRequest,
  ValuesOf,
  WithCallbacks,
} from './callback-types.js';
import { declarePolicy, type PolicyDecorator } from './declarations.js';
import type { PriorityLevel } from '../../core/priority.js';
import type { BackpressureOptions } from '../../policies/backpressure/backpressure.options.js';

/**
 * Runs a method through a bounded queue. Takes options, or the name of a queue.
 *
 * @example
 * @Backpressure({ concurrency: 4, maxDepth: 200, maxWait: '5s' })
 * async render(orderId: string) {}
 */
export function Backpressure<Given>(
  options?: WithCallbacks<BackpressureOptions, CallbackNames['queue'], Given> | string,
): DecoratorFor<Fitting<UnlessForRequest<ValuesOf<Given>>>> {
  return declarePolicy('Backpressure', [options]);
}

/**
 * Sets the rank of a handler or a method, and of the calls inside it, wherever they wait. At the
 * overload gate, `'low'` is shed first and `'critical'` never.
 *
 * @example
 * @Post('checkout')
 * @Priority('critical')
 * checkout() {}
 */
export function Priority(level: PriorityLevel): PolicyDecorator {
  return declarePolicy('Priority', [level]);
}
