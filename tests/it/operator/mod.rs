//! drover in the place of the containers that OpenShift's operator starts.
