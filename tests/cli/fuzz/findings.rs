//! What fuzzing has found, each as the smallest input that shows it.
