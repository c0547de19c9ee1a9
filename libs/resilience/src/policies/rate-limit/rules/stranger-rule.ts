export { rulesForUnmatchedRoutes as rulesForStrangers } from './staged-rules.js';
