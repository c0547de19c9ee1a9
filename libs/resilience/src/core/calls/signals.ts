type Listener = (reason: unknown) => void;

/** Each signal gets one real listener, since Node warns at eleven. */
const listenersBySignal = new WeakMap<AbortSignal, Set<Listener>>();
/** Whoever holds a signal keeps alive what can fire it. */
const sources = new WeakMap<AbortSignal, object>();
const collected = new FinalizationRegistry<() => void>((stopListening) => {
  stopListening();
});

/** Calls back when the signal fires, or at once if it has. Returns the way to stop listening. */
export function onAbort(signal: AbortSignal, listener: Listener): () => void {
  const listeners = listenersBySignal.get(signal) ?? listenTo(signal);
  if (signal.aborted) listener(signal.reason);
  else listeners.add(listener);
  return () => listeners.delete(listener);
}

function listenTo(signal: AbortSignal): Set<Listener> {
  const listeners = new Set<Listener>();
  listenersBySignal.set(signal, listeners);
  signal.addEventListener('abort', () => {
    for (const listener of listeners) listener(signal.reason);
    listeners.clear();
  });
  return listeners;
}

/** Waits for a value, or gives `undefined` as soon as the signal fires. */
export function unlessAborted<Value>(
  wait: Promise<Value> | undefined,
  signal: AbortSignal,
): Promise<Value | undefined> {
  return new Promise((resolve, reject) => {
    const stopListening = onAbort(signal, () => {
      resolve(undefined);
    });
    Promise.resolve(wait).finally(stopListening).then(resolve, reject);
  });
}

/** A controller that also fires with any of `signals`, none of which may outlive it by much. */
export function following(...signals: AbortSignal[]): AbortController {
  const controller = new AbortController();
  sources.set(controller.signal, signals);
  for (const signal of signals) onAbort(signal, controller.abort.bind(controller));
  return controller;
}

/** Fires `controller` with a signal that may live for ever, for as long as anyone can notice. */
export function followWeakly(signal: AbortSignal, controller: AbortController): void {
  const follower = new WeakRef(controller);
  sources.set(controller.signal, controller);
  collected.register(
    controller,
    onAbort(signal, (reason) => follower.deref()?.abort(reason)),
  );
}
