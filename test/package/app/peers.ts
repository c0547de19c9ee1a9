import { checkPeers } from './check-peers.js';
import { program } from './check-shop.js';

program(checkPeers);
