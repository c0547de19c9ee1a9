import { known, ours } from './ours.js';
import { PEERS } from './peers.js';

export const CONTENDERS = { ours, known, ...PEERS };
export type ContenderName = keyof typeof CONTENDERS;
