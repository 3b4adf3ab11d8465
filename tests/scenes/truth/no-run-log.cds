// The framework's queue table alone.
using from '@sap/cds/srv/outbox';

@protocol: 'none'
service CronService {}
