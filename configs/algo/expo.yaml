# EXPO: SAC edits the policy's chunks, and the critic takes the best.
name: expo
