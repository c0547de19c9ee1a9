import {
  Observable,
  Subscriber,
  type Observer,
  type OperatorFunction,
  type Subscription,
} from 'rxjs';
import { isThenable } from './maybe-promise.js';

/** Reports what a listener throws, where RxJS would end the process with it. */
export class GuardedObservable<Value> extends Observable<Value> {
  /** @internal */
  constructor(
    values: Observable<Value>,
    private readonly report: (error: unknown) => void,
  ) {
    super((subscriber) => values.subscribe(subscriber));
  }

  override pipe: Observable<Value>['pipe'] = (...operators: OperatorFunction<never, unknown>[]) => {
    const piped = operators.reduce<Observable<unknown>>(
      (values, operator) => operator(values as Observable<never>),
      this,
    );
    return new GuardedObservable(piped as Observable<never>, this.report);
  };

  override subscribe(
    listener?: Partial<Observer<Value>> | ((value: Value) => unknown) | null,
    onError?: ((error: unknown) => void) | null,
    onComplete?: (() => void) | null,
  ): Subscription {
    // An operator deals with its own errors.
    if (listener instanceof Subscriber) return super.subscribe(listener);
    const observer = typeof listener === 'function' ? { next: listener } : listener;
    const { error, complete } = observer ?? {};
    return super.subscribe({
      next: (value) => {
        try {
          const result: unknown = observer?.next?.(value);
          if (isThenable(result)) result.then(undefined, this.report);
        } catch (thrown) {
          this.report(thrown);
        }
      },
      error: error?.bind(observer) ?? onError ?? this.report,
      complete: complete?.bind(observer) ?? onComplete ?? undefined,
    });
  }
}
