import { Body, Controller, HttpCode, Inject, Post, UnauthorizedException } from '@nestjs/common';
import { JwtService } from '@nestjs/jwt';
import {
  ApiBadRequestResponse,
  ApiOkResponse,
  ApiOperation,
  ApiProperty,
  ApiUnauthorizedResponse,
} from '@nestjs/swagger';
import { IsString } from 'class-validator';
import { RateLimit } from 'nestjs-breakwater';
import { CONFIG, type Config } from '../config.js';
import { matchesSecret } from './matches-secret.js';

class Credentials {
  @ApiProperty({ example: 'demo' })
  @IsString()
  username!: string;

  @ApiProperty({ example: 'demo' })
  @IsString()
  password!: string;
}

@Controller('auth')
export class AuthController {
  constructor(
    @Inject(CONFIG) private readonly config: Config,
    private readonly jwt: JwtService,
  ) {}

  @Post('login')
  @HttpCode(200)
  @ApiOperation({
    summary: 'Log in',
    description: 'Five failures block an address for 10 minutes.',
  })
  @ApiOkResponse({ description: 'A `token` for the member tier, to give under Authorize.' })
  @ApiBadRequestResponse({ description: 'The username or password is missing.' })
  @ApiUnauthorizedResponse({ description: 'The username or password is wrong.' })
  @RateLimit({ name: 'login', limit: 5, window: '1m', block: '10m', count: 'failures' })
  async login(@Body() { username, password }: Credentials) {
    if (!matchesSecret(password, this.config.password) || username !== this.config.username) {
      throw new UnauthorizedException('Wrong username or password');
    }
    return { token: await this.jwt.signAsync({ sub: username }) };
  }
}
