/** A mistake in how the library was set up or called. The message names the place and the cause. */
export class ResilienceConfigError extends Error {
  override readonly name = 'ResilienceConfigError';

  constructor(place: string, cause: string) {
    super(`${place}: ${cause}`);
  }
}
