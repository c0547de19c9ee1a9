import { isFailureStatus } from './error-fields.js';

interface ResponseShape {
  status?: unknown;
  statusCode?: unknown;
  headers?: { get?: unknown };
  arrayBuffer?: unknown;
  config?: unknown;
  rawHeaders?: unknown;
  pipe?: unknown;
  body?: { dump?: unknown };
  toError?: unknown;
}

/** Each test looks for a method, which data that only describes a response does not have. */
const RESPONSES: Record<string, (value: ResponseShape) => boolean> = {
  'fetch, node-fetch, ky': ({ arrayBuffer }) => typeof arrayBuffer === 'function',
  axios: ({ config, headers }) => config !== undefined && typeof headers?.get === 'function',
  'got, node:http': ({ rawHeaders, pipe }) =>
    rawHeaders !== undefined && typeof pipe === 'function',
  'undici.request': ({ body }) => typeof body?.dump === 'function',
  superagent: ({ toError }) => typeof toError === 'function',
};

/** Whether a returned value is an HTTP client's response with a 5xx, 408 or 429 status. */
export function isFailureResponse(value: unknown): boolean {
  if (typeof value !== 'object' || value === null) return false;
  const response: ResponseShape = value;
  try {
    const status = response.status ?? response.statusCode;
    if (typeof status !== 'number' || !isFailureStatus(status)) return false;
    return Object.values(RESPONSES).some((recognises) => recognises(response));
  } catch {
    // The app's own result may have a getter that throws, or be a proxy that does.
    return false;
  }
}
