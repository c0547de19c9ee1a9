import type { IncomingHttpHeaders } from 'node:http';
import type { OnApplicationBootstrap } from '@nestjs/common';
import { ResilienceConfigError } from '../core/config-error.js';
import { StoreUnavailableError } from '../core/errors.js';
import type { Content, ContentSource, RouteRequest } from '../nest/operations/route-controller.js';
import type { StatusMonitor } from '../nest/operations/status-monitor.js';
import type { Runtime } from '../nest/runtime.js';
import { Actions } from './actions.js';
import { buildView } from './build-view.js';
import type { DashboardSettings } from './dashboard.options.js';
import { FleetReader } from './fleet-reader.js';
import { renderPage } from './page.js';

const JSON_TYPE = 'application/json';
const NAMING_FIELDS = ['email', 'username', 'name', 'id', 'sub'];
const LONGEST_NAME = 80;

/** The page, its figures and its actions share one URL, so one guard and proxy rule covers all. */
export class Dashboard implements ContentSource, OnApplicationBootstrap {
  private readonly page = renderPage();
  private readonly reader: FleetReader;
  private readonly actions: Actions;

  constructor(
    runtime: Runtime,
    monitor: StatusMonitor,
    private readonly settings: DashboardSettings,
  ) {
    this.reader = new FleetReader(runtime, monitor, !settings.public);
    this.actions = new Actions(runtime);
  }

  onApplicationBootstrap(): void {
    this.reader.enrol();
  }

  async contentFor(request: RouteRequest): Promise<Content> {
    const { method, headers, query } = request;
    const isRead = method === 'GET' || method === 'HEAD';
    if (isRead && headers.accept !== JSON_TYPE) return this.page;
    if (!this.settings.public && isFromAnotherSite(headers)) {
      return refusal(403, 'Only the dashboard’s own page may ask for this');
    }
    if (!isRead) return this.act(request);
    const { public: isPublic, actions: hasActions } = this.settings;
    const showsAll = 'all' in query;
    const reading = await this.reader.read(showsAll);
    return json(200, buildView(reading, { isPublic, hasActions, showsAll }));
  }

  private async act(request: RouteRequest): Promise<Content> {
    if (request.method !== 'POST') return refusal(405, 'An action is a POST');
    // A form cannot send this type, which covers a browser that does not say where a form is.
    if (request.headers['content-type']?.split(';')[0]?.trim().toLowerCase() !== JSON_TYPE) {
      return refusal(415, 'An action is sent as JSON');
    }
    if (request.body === undefined)
      return refusal(400, 'The app has no JSON parser for this route');
    try {
      const done = await this.actions.run(
        request.body,
        this.settings.operator?.(request) ?? operatorOf(request),
      );
      return json(200, { done });
    } catch (error) {
      if (error instanceof ResilienceConfigError) return refusal(400, error.message);
      if (!(error instanceof StoreUnavailableError)) throw error;
      return refusal(503, 'Redis did not answer. Check the timeline before you try again');
    } finally {
      this.reader.forget();
    }
  }
}

/**
 * A browser sends cookies and Basic credentials for any site, so a guard cannot tell. It goes by
 * headers that no script can set, and so holds whatever the app's CORS allows.
 */
function isFromAnotherSite({ origin, host, ...headers }: IncomingHttpHeaders): boolean {
  const site = headers['sec-fetch-site'];
  if (site !== undefined) return site !== 'same-origin';
  // Over plain HTTP a browser sends only this one. What sends neither is not a browser.
  return origin !== undefined && (!URL.canParse(origin) || new URL(origin).host !== host);
}

/** Who the app's guard has let in. */
function operatorOf({ user, headers, ip = 'an unknown address' }: RouteRequest): string {
  const fields = Object(user) as Record<string, unknown>;
  const basic = /^basic +(\S+)/i.exec(headers.authorization ?? '')?.[1] ?? '';
  // With no password, the user's place often holds a token.
  const basicUser = /^([^:]+):./.exec(Buffer.from(basic, 'base64').toString())?.[1];
  const name = [user, ...NAMING_FIELDS.map((field) => fields[field]), basicUser].find(
    (value): value is string | number =>
      typeof value === 'number' || (typeof value === 'string' && value !== ''),
  );
  return name === undefined ? ip : `${String(name).slice(0, LONGEST_NAME)} (${ip})`;
}

function json(status: number, body: object): Content {
  const headers = { 'content-type': JSON_TYPE, 'x-content-type-options': 'nosniff' };
  return { status, headers, body: JSON.stringify(body) };
}

function refusal(status: number, cause: string): Content {
  return json(status, { refused: cause });
}
