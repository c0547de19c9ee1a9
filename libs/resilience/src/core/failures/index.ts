export { isDependencyFailure } from './failure-classification.js';
