import { setMaxListeners } from 'node:events';

type Listener = (reason: unknown) => void;

const listenersBySignal = new WeakMap<AbortSignal, Set<Listener>>();
/** Whoever holds a signal keeps alive the controller that can fire it. */
const controllers = new WeakMap<AbortSignal, AbortController>();
const collected = new FinalizationRegistry<() => void>((stopListening) => {
  stopListening();
});

/** Calls back when a call's signal fires, or at once if it has. Returns the way to stop listening. */
export function onAbort(signal: AbortSignal, listener: Listener): () => void {
  const tell = (): void => {
    listener(signal.reason);
  };
  if (signal.aborted) tell();
  // Each attempt adds a listener, and Node would take the eleventh for a leak.
  setMaxListeners(0, signal);
  signal.addEventListener('abort', tell);
  return () => {
    signal.removeEventListener('abort', tell);
  };
}

/** The same, for a signal that any number of calls follow. Node walks its whole list to add one. */
export function onSharedAbort(signal: AbortSignal, listener: Listener): () => void {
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
  for (const signal of signals) onAbort(signal, controller.abort.bind(controller));
  return controller;
}

/** Fires `controller` with a signal that may live for ever, for as long as anyone has `handedOut`. */
export function followWeakly(
  signal: AbortSignal,
  controller: AbortController,
  handedOut: AbortSignal,
): void {
  const follower = new WeakRef(controller);
  controllers.set(handedOut, controller);
  collected.register(
    controller,
    onSharedAbort(signal, (reason) => follower.deref()?.abort(reason)),
  );
}
