export * from '../otel/logger.ts';
