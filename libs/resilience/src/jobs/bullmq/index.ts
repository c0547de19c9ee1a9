export { JobTooLargeError } from './job-too-large.error.js';
