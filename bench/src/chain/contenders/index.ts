import { PEERS } from './peers.js';

export const CONTENDERS = { ...PEERS };
export type ContenderName = keyof typeof CONTENDERS;
