import { Body, Controller, Post } from '@nestjs/common';
import {
  ApiBadGatewayResponse,
  ApiBadRequestResponse,
  ApiCreatedResponse,
  ApiOperation,
  ApiProperty,
} from '@nestjs/swagger';
import { IsNumber, IsPositive } from 'class-validator';
import { PaymentsService } from './payments.service.js';

class Payment {
  @ApiProperty({ example: 5 })
  @IsNumber()
  @IsPositive()
  amount!: number;
}

@Controller('payments')
export class PaymentsController {
  constructor(private readonly payments: PaymentsService) {}

  @Post()
  @ApiOperation({ summary: 'Make a payment' })
  @ApiCreatedResponse({ description: "The payment's `id` and `amount`." })
  @ApiBadRequestResponse({ description: 'The amount is not a number above 0.' })
  @ApiBadGatewayResponse({ description: 'The payment provider failed.' })
  pay(@Body() { amount }: Payment) {
    return this.payments.charge(amount);
  }
}
