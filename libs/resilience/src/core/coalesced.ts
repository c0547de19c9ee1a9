/** Gives a function that has `act` run later, once, however often it is called until then. */
export function coalesced(later: (run: () => void) => unknown, act: () => void): () => void {
  let isDue = false;
  const run = (): void => {
    isDue = false;
    act();
  };
  return () => {
    if (isDue) return;
    isDue = true;
    later(run);
  };
}

export function atEndOfTurn(run: () => void): void {
  setImmediate(run);
}
