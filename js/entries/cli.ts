#!/usr/bin/env node
import '../console/cli.ts';
