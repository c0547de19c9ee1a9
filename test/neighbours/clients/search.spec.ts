import * as elasticsearch from '@elastic/elasticsearch';
import { describe, it } from '@jest/globals';
import opensearch from '@opensearch-project/opensearch';
import { startUpstream } from '../../support/upstream.js';
import { expectAnswered, httpCases } from './support/http-cases.js';
import { answer, closedUrl, expectVerdict, HTML } from './support/verdicts.js';

const search = { index: 'index' };

describe.each<
  [string, (node: string, signal?: AbortSignal, options?: object, query?: any) => Promise<unknown>]
>([
  [
    'Elasticsearch',
    (node, signal, options, query = search) =>
      new elasticsearch.Client({ node, maxRetries: 0, ...options }).search(query, { signal }),
  ],
  [
    'OpenSearch',
    (node, signal, options, query = search) => {
      const request = new opensearch.Client({ node, maxRetries: 0, ...options }).search(query);
      signal?.addEventListener('abort', () => void request.abort());
      return request;
    },
  ],
])('%s', (_name, find) => {
  httpCases(find);

  it('a garbled answer is a failure', () => {
    const headers = { 'content-type': 'application/json', 'x-elastic-product': 'Elasticsearch' };
    return expectAnswered('failure', answer(200, HTML, headers), find, /Deserialization/);
  });

  it('its own timeout is a failure', async () => {
    const { url } = await startUpstream('hang');
    await expectVerdict('failure', /TimeoutError/, () =>
      find(url, undefined, { requestTimeout: 20 }),
    );
  });

  it('a request that cannot be made is ignored', async () => {
    const url = await closedUrl();
    const body: any = {};
    body.self = body;
    await expectVerdict('ignored', /Serialization|Configuration/, () =>
      find(url, undefined, {}, { index: 'index', body }),
    );
  });
});

it('AbortSignal.timeout() on Elasticsearch is a failure', async () => {
  const { url } = await startUpstream('hang');
  const client = new elasticsearch.Client({ node: url, maxRetries: 0 });
  await expectVerdict('failure', /abort|timeout/i, () =>
    client.search(search, { signal: AbortSignal.timeout(20) }),
  );
});
