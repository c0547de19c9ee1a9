import { Body, Controller, Post } from '@nestjs/common';
import { ApiProperty } from '@nestjs/swagger';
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
  pay(@Body() { amount }: Payment) {
    return this.payments.charge(amount);
  }
}
