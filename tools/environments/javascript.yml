name: javascript
channels:
  - conda-forge
dependencies:
  - typescript=5.9.3
