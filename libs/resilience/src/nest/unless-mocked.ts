/** A provider of ours that an app may lack. It names the token under which it is provided. */
export interface OptionalProvider {
  readonly token: symbol;
}

/** A test's `useMocker` makes up every provider that is missing, optional ones too. */
export function unlessMocked<Provider extends OptionalProvider>(
  token: symbol,
  injected: Provider | undefined,
): Provider | undefined {
  return injected?.token === token ? injected : undefined;
}
