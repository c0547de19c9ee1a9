export { documentRefusals } from './document-refusals.js';
