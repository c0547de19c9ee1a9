export { limitDepth } from './limit-depth.js';
