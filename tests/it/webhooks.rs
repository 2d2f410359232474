//! OpenShift's admission webhooks, called by a real API server.
