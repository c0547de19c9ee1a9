import type { Cancellation } from './cancellation.js';

type Link = Cancellation | WeakRef<Cancellation>;

/** One listener a signal, since Node warns at eleven. */
const linksBySignal = new WeakMap<AbortSignal, Set<Link>>();

const collected = new FinalizationRegistry<{ links: Set<Link>; link: Link }>(({ links, link }) =>
  links.delete(link),
);

/** Cancels a call when its caller's signal fires. Returns what to run when the call has ended. */
export function followSignal(signal: AbortSignal, cancellation: Cancellation): () => void {
  if (signal.aborted) cancellation.cancel(signal.reason);
  const links = linksBySignal.get(signal) ?? listenTo(signal);
  links.add(cancellation);
  cancellation.outlivesCall = true;
  return () => {
    links.delete(cancellation);
    if (!cancellation.observed || signal.aborted) return;
    // What the method returned may still use its signal, as the body of a response does.
    const link = new WeakRef(cancellation);
    links.add(link);
    collected.register(cancellation, { links, link });
  };
}

function listenTo(signal: AbortSignal): Set<Link> {
  const links = new Set<Link>();
  const cancelAll = (): void => {
    for (const link of links)
      (link instanceof WeakRef ? link.deref() : link)?.cancel(signal.reason);
  };
  linksBySignal.set(signal, links);
  signal.addEventListener('abort', cancelAll, { once: true });
  return links;
}
