export type { HedgeOptions } from '../policies/hedge/hedge-policy.js';
export type { ReplicaStats, UpstreamStats } from './replica.js';
export { UpstreamRegistry } from './upstream-registry.js';
export type { UpstreamRequest } from './upstream-request.js';
export { UpstreamError } from './upstream.error.js';
export type { JsonRequestInit, Upstream } from './upstream.js';
export type { UpstreamDispatcher, UpstreamOptions } from './upstream.options.js';
