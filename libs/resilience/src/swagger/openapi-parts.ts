import type { HeaderFamilies } from '../nest/transports/http/http.settings.js';

export const REFUSAL_SCHEMA_NAME = 'ResilienceRefusal';

export const REFUSAL_SCHEMA = {
  type: 'object' as const,
  required: ['statusCode', 'error', 'message', 'retryAfterSeconds'],
  properties: {
    statusCode: { type: 'integer' as const },
    error: { type: 'string' as const, description: 'The code of the refusal.' },
    message: { type: 'string' as const },
    retryAfterSeconds: { type: 'integer' as const, minimum: 1 },
    limit: { type: 'string' as const, description: 'For a rate limit, such as "5/1m".' },
    jobId: { type: 'string' as const, description: 'For a job that may have been queued.' },
  },
};

export const ACCEPTED_RESPONSE = {
  description: 'The job was accepted.',
  content: {
    'application/json': {
      schema: { type: 'object', required: ['jobId'], properties: { jobId: { type: 'string' } } },
    },
  },
};

const header = (type: 'integer' | 'string', description: string) => ({
  description,
  schema: { type },
});

export const RETRY_AFTER = { 'Retry-After': header('integer', 'Seconds to wait before a retry.') };

export function rateLimitHeaders({ xRateLimit, ietf }: HeaderFamilies): object {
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
