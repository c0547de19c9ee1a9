import { SLICES_PER_WINDOW } from './sliding-window.js';

export const SLIDING_WINDOW_LUA = `
local function slidingWindow()
  return slidingLog(ceil(window / ${SLICES_PER_WINDOW}))
end`;
