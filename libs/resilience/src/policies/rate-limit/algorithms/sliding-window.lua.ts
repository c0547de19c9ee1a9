import { slidingLua } from './sliding-log.lua.js';

/** The script's `slice` is a sixtieth of the window. */
export const SLIDING_WINDOW_LUA = slidingLua('slice');
