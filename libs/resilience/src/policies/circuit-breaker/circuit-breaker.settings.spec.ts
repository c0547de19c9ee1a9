import { expect, it } from '@jest/globals';
import { parseOptions } from '../../core/option-schemas.js';
import { circuitSchema } from './circuit-breaker.settings.js';

it('reads values as people type them, and undefined as unset', () => {
  const options = {
    timeout: ' FALSE',
    volumeThreshold: '10',
    resetTimeout: '1 minute',
    window: undefined,
  };
  expect(parseOptions(circuitSchema, { ...options, critical: 'True' }, 'here')).toEqual({
    errorThresholdPercentage: 50,
    volumeThreshold: 10,
    window: 10_000,
    consecutiveFailures: 5,
    resetTimeout: 60_000,
    halfOpenProbes: 1,
    shared: false,
    critical: true,
  });
});

it.each([
  [{ timeout: 'soon' }, 'timeout must be a duration'],
  [{ timeout: 0 }, 'timeout must be a duration'],
  [{ errorThresholdPercentage: 101 }, 'errorThresholdPercentage must be a percentage'],
  [{ halfOpenProbes: 0 }, 'halfOpenProbes must be a whole number'],
  [{ slowCall: {} }, 'slowCall.after is required'],
  [{ slowCall: { after: '10s' } }, 'slowCall.after (10000ms) must be shorter than timeout'],
  [{ isFailure: async () => true }, 'isFailure must be a function that is not async'],
  [{ key: 'host' }, 'key must be a function'],
  [{ fallback: [] }, "fallback must be a method's name or a function"],
  [{ threshold: 5 }, 'threshold is not an option'],
])('refuses %j', (options, cause) => {
  expect(() => parseOptions(circuitSchema, options, 'here')).toThrow(`here: ${cause}`);
});
