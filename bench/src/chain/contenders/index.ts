import { ours } from './ours.js';
import { PEERS } from './peers.js';

export const CONTENDERS = { ours, ...PEERS };
export type ContenderName = keyof typeof CONTENDERS;
