import { defaultRefusalBody, type RefusalBody } from '../core/errors.js';
import type { HttpSettings } from '../nest/transports/http/http.settings.js';
import { windowText, type RateLimitSettings } from '../policies/rate-limit/rate-limit.settings.js';
import {
  ACCEPTED_RESPONSE,
  rateLimitHeaders,
  REFUSAL_SCHEMA_NAME,
  RETRY_AFTER,
} from './openapi-parts.js';
import type { RouteRefusals } from './route-refusals.js';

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
  { codes, ownRules, allRules, answersAccepted }: RouteRefusals,
  settings: HttpSettings,
): void {
  const responses = answersAccepted ? asAccepted(operation.responses) : { ...operation.responses };
  const addTo = (status: string, ours: Response): void => {
    const own = responses[status];
    if (own?.$ref) return;
    responses[status] = { ...ours, ...own, headers: { ...ours.headers, ...own?.headers } };
  };

  const bodies = codes.map((code) => defaultRefusalBody(code, 0));
  for (const status of new Set(bodies.map(({ statusCode }) => statusCode))) {
    const alike = bodies.filter(({ statusCode }) => statusCode === status);
    addTo(String(status), refusalResponse(alike, status === 429 ? allRules : [], settings));
  }
  if (ownRules.length > 0) {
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

function refusalResponse(
  bodies: readonly RefusalBody[],
  rules: readonly RateLimitSettings[],
  { refusalBody, refusalContentType = 'application/json' }: HttpSettings,
): Response {
  const quotas = [
    ...new Set(
      rules.flatMap((rule) =>
        typeof rule.limit === 'number' ? `${rule.limit}/${windowText(rule)}` : [],
      ),
    ),
  ];
  const examples = bodies.flatMap((body): [string, { value: RefusalBody }][] => {
    if (rules.length === 0) return [[body.error, { value: body }]];
    // A limit that a function gives has no example that is true.
    return quotas.map((limit, index) => [
      index === 0 ? body.error : `${body.error} ${limit}`,
      { value: { ...body, limit } },
    ]);
  });
  const sentences = bodies.map(({ error, message }) => `${message} (\`${error}\`).`);
  if (quotas.length > 0) sentences.push(`Limits: ${quotas.join(', ')}.`);
  if (rules.some(({ limit }) => typeof limit !== 'number'))
    sentences.push('A limit depends on the caller.');
  const schema = { $ref: `#/components/schemas/${REFUSAL_SCHEMA_NAME}` };
  const content = {
    schema,
    ...(examples.length > 0 && { examples: Object.fromEntries(examples) }),
  };
  return {
    description: sentences.join(' '),
    headers: RETRY_AFTER,
    content: { [refusalContentType]: refusalBody ? {} : content },
  };
}
