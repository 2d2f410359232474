//! Who may read drover's routes.
