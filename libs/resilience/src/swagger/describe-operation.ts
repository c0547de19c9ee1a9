import { defaultRefusalBody, type RefusalBody, type RefusalCode } from '../core/errors.js';
import type { HandlerPlan } from '../nest/transports/handler-plan.js';
import type { HttpSettings } from '../nest/transports/http/http.settings.js';
import {
  ACCEPTED_RESPONSE,
  rateLimitHeaders,
  REFUSAL_SCHEMA_NAME,
  RETRY_AFTER,
} from './openapi-parts.js';
import { enforcedRules } from './route-refusals.js';

interface Response {
  description?: string;
  headers?: object;
  content?: object;
  $ref?: string;
}

export interface Operation {
  responses: Record<string, Response>;
}

/** Adds responses and headers. What the app has documented itself is kept. */
export function describeOperation(
  operation: Operation,
  plan: HandlerPlan,
  codes: readonly RefusalCode[],
  settings: HttpSettings,
): void {
  const responses = plan.answersAccepted
    ? asAccepted(operation.responses)
    : { ...operation.responses };
  const addTo = (status: string, ours: Response): void => {
    const own = responses[status];
    if (own?.$ref) return;
    responses[status] = { ...ours, ...own, headers: { ...ours.headers, ...own?.headers } };
  };

  const bodies = codes.map((code) => defaultRefusalBody(code, 0));
  for (const status of new Set(bodies.map(({ statusCode }) => statusCode))) {
    const alike = bodies.filter(({ statusCode }) => statusCode === status);
    addTo(String(status), refusalResponse(alike, !settings.refusalBody));
  }
  if (enforcedRules(plan).length > 0) {
    const headers = rateLimitHeaders(settings.rateLimitHeaders);
    for (const status of Object.keys(responses)) {
      if (/^([23]|429)/.test(status)) addTo(status, { headers });
    }
  }
  operation.responses = responses;
}

/** Swagger assumes a 200 or 201, and leaves it without a description. */
function asAccepted(responses: Operation['responses']): Operation['responses'] {
  const stated = Object.entries(responses).filter(
    ([status, { description }]) => !status.startsWith('2') || description !== '',
  );
  return { 202: ACCEPTED_RESPONSE, ...Object.fromEntries(stated) };
}

function refusalResponse(bodies: readonly RefusalBody[], hasDefaultBody: boolean): Response {
  const schema = { $ref: `#/components/schemas/${REFUSAL_SCHEMA_NAME}` };
  const examples = Object.fromEntries(bodies.map((value) => [value.error, { value }]));
  return {
    description: bodies.map(({ error, message }) => `${message} (\`${error}\`).`).join(' '),
    headers: RETRY_AFTER,
    content: { 'application/json': hasDefaultBody ? { schema, examples } : {} },
  };
}
