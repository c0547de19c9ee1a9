/** Reads a file of this folder (`./name`) or of a dependency. */
export function readAsset(specifier: string): string;
