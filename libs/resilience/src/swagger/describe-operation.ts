import { defaultRefusalBody, type RefusalBody } from '../core/errors.js';
import type { HttpSettings, HeaderFamilies } from '../nest/transports/http/http.settings.js';
import { windowText, type RateLimitSettings } from '../policies/rate-limit/rate-limit.settings.js';
import { FAILED } from '../upstreams/upstream.error.js';
import type { RouteRefusals } from './route-refusals.js';

export const REFUSAL_SCHEMA_NAME = 'ResilienceRefusal';

export const REFUSAL_SCHEMA = {
  type: 'object' as const,
  // An upstream's timeout has no time to wait.
  required: ['statusCode', 'error', 'message'],
  properties: {
    statusCode: { type: 'integer' as const },
    error: { type: 'string' as const, description: 'The code of the refusal.' },
    message: { type: 'string' as const },
    retryAfterSeconds: { type: 'integer' as const, minimum: 1 },
    limit: { type: 'string' as const, description: 'For a rate limit, such as "5/1m".' },
    jobId: { type: 'string' as const, description: 'For a job that may have been queued.' },
  },
};

const ACCEPTED_RESPONSE = {
  description: 'The job was accepted.',
  content: {
    'application/json': {
      schema: { type: 'object', required: ['jobId'], properties: { jobId: { type: 'string' } } },
    },
  },
};

const BAD_GATEWAY_RESPONSE = {
  description: `${FAILED.message} (\`${FAILED.error}\`).`,
  content: { 'application/json': { examples: { [FAILED.error]: { value: FAILED } } } },
};

const header = (type: 'integer' | 'string', description: string) => ({
  description,
  schema: { type },
});

const RETRY_AFTER = { 'Retry-After': header('integer', 'Seconds to wait before a retry.') };

function rateLimitHeaders({ xRateLimit, ietf }: HeaderFamilies): object {
  return {
    ...(xRateLimit && {
      'X-RateLimit-Limit': header('integer', 'The quota of the tightest rule.'),
      'X-RateLimit-Remaining': header('integer', 'What is left of that quota.'),
      'X-RateLimit-Reset': header('integer', 'When there will be more, in epoch seconds.'),
    }),
    ...(ietf && {
      'RateLimit-Policy': header('string', "Each rule's quota (q) and window in seconds (w)."),
      RateLimit: header('string', "Each rule's remaining quota (r) and seconds until more (t)."),
    }),
  };
}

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
  { codes, ownRules, allRules, answersAccepted, mayCallUpstream }: RouteRefusals,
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
  if (mayCallUpstream) addTo('502', BAD_GATEWAY_RESPONSE);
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
