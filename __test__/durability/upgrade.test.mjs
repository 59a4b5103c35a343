// Upgrades of a SQLite database that has unfinished runs.
import { defineUpgradeTests } from './support/upgrade-tests.mjs';

defineUpgradeTests((path) => path);
