import { Controller, Get } from '@nestjs/common';

/** A controller whose one route, `GET /`, has these decorators, listed from the top down. */
export function routeWith(...decorators: MethodDecorator[]) {
  @Controller()
  class Routes {
    read() {
      return 'ok';
    }
  }
  const { prototype } = Routes;
  const plain = Object.getOwnPropertyDescriptor(prototype, 'read');
  const decorated = Reflect.decorate([Get(), ...decorators], prototype, 'read', plain);
  Object.defineProperty(prototype, 'read', decorated);
  return Routes;
}
