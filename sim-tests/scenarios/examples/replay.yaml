description: Requests replayed from a CSV file, in which one user tries seven logins against a limit of five.
duration: 5s
rules:
  rules:
    - {name: login, service: auth, api: POST /login, per: [user], limit: 5/15m}
  dimensions:
    user: {fold_case: true}
traffic:
  - replay: logins.csv
expect:
  - {admitted: 8, refused: 2}
