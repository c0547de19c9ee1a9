import { obey } from '../process.js';
import { play, type ContenderName } from './play.js';
import { drawSystem } from './system.js';

// Most requests of a collapsing system end in an error.
Error.stackTraceLimit = 0;

const commands = {
  play: ([seed, contender]: [number, ContenderName]) => play(drawSystem(seed), contender),
};

export type WorkerCommands = typeof commands;
obey(commands);
