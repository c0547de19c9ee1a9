/**
 * Hears how a call ended, once. That may be before `Invoke` has returned, and in any async context,
 * so a stage that goes on to run the app's code uses `promised`. Neither method may throw.
 */
export interface Completion {
  resolve(value: unknown): void;
  reject(error: unknown): void;
}

/**
 * Keeps a call's end for the one promise that adopts it. That promise is rejected only once its
 * holder has had time to attach a handler: Node's tracking of a possible unhandled rejection costs
 * more than the rest of a refusal.
 */
export class Answer implements Completion {
  private state: 'pending' | 'resolved' | 'rejected' = 'pending';
  private result: unknown = undefined;
  private onValue: Completion['resolve'] | undefined = undefined;
  private onError: Completion['reject'] | undefined = undefined;

  resolve(value: unknown): void {
    this.settle('resolved', value, this.onValue);
  }

  reject(error: unknown): void {
    this.settle('rejected', error, this.onError);
  }

  then(onValue: Completion['resolve'], onError: Completion['reject']): void {
    if (this.state === 'resolved') onValue(this.result);
    else if (this.state === 'rejected') onError(this.result);
    else {
      this.onValue = onValue;
      this.onError = onError;
    }
  }

  toPromise(): Promise<unknown> {
    return Promise.resolve<unknown>(this);
  }

  private settle(state: Answer['state'], result: unknown, tell?: (result: unknown) => void): void {
    if (this.state !== 'pending') return;
    this.state = state;
    this.result = result;
    tell?.(result);
  }
}

/** Runs the rest of a pipeline, for code that is plainer with a promise. */
export function promised<Call>(
  invoke: (call: Call, done: Completion) => void,
  call: Call,
): Promise<unknown> {
  const answer = new Answer();
  invoke(call, answer);
  return answer.toPromise();
}

/** Ends a call as `result` does. */
export function completeWith(done: Completion, result: Promise<unknown>): void {
  result.then(done.resolve.bind(done), done.reject.bind(done));
}

/** Runs `step` when the code that is running has returned. Fake timers stop `queueMicrotask`. */
export function soon(step: () => void): void {
  void Promise.resolve().then(step);
}

/** Goes on with a call after a wait, or ends it with the wait's error. */
export function after<Value>(
  wait: Promise<Value>,
  done: Completion,
  proceed: (value: Value) => void,
): void {
  wait.then(proceed, done.reject.bind(done));
}
