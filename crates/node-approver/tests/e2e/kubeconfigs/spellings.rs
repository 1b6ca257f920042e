//! Kubeconfigs and environments, each with its outcome: as which user it gets to the API server,
//! and by which proxy. `$NAME` is filled in by the test.

/// Variables with `;` between them, for the server `api.corp.example`.
pub const PROXY_VARIABLES: &[(&str, &str)] = &[
    ("", "ann"),
    ("HTTPS_PROXY=http://$HTTP", "ann by http"),
    ("https_proxy=http://$HTTP/", "ann by http"),
    ("HTTPS_PROXY=;https_proxy=$HTTP", "ann by http"),
    ("HTTPS_PROXY=$HTTP;https_proxy=$CLOSED", "ann by http"),
    ("HTTPS_PROXY=$HTTP/", "ann by http"),
    ("HTTPS_PROXY=HTTP://$HTTP", "ann by http"),
    ("HTTPS_PROXY=https://$TLS", "ann by https"),
    ("HTTPS_PROXY=me:p%40ss@$HTTP", "ann by http me:p@ss"),
    ("HTTPS_PROXY=http://me:p@ss@$HTTP", "ann by http me:p@ss"),
    ("HTTPS_PROXY=http://me@$HTTP", "ann by http me:"),
    ("HTTPS_PROXY=$CLOSED", "fails"),
    ("HTTP_PROXY=$HTTP;ALL_PROXY=$HTTP", "ann"),
    ("HTTPS_PROXY=$HTTP;no_proxy=corp.example", "ann"),
    ("HTTPS_PROXY=$HTTP;NO_PROXY=;no_proxy=corp.example", "ann"),
    ("HTTPS_PROXY=$HTTP;NO_PROXY=other;no_proxy=corp.example", "ann by http"),
];

/// A server's host, `NO_PROXY`, and whether the proxy is used.
pub const NO_PROXY: &[(&str, &str, bool)] = &[
    ("api.corp.example", "corp.example", false),
    ("api.corp.example", "api.corp.example", false),
    ("api.corp.example", ".corp.example", false),
    ("api.corp.example", "*.corp.example", false),
    ("api.corp.example", ".api.corp.example", true),
    ("api.corp.example", "*corp.example", true),
    ("api.corp.example", "orp.example", true),
    ("api.corp.example", "corp.example.", true),
    ("api.corp.example", "corp.example:$PORT", false),
    ("api.corp.example", "corp.example:443", true),
    ("api.corp.example", "*", false),
    ("api.corp.example", "a,,10.0.0.0/33, CORP.Example ,*b", false),
    ("api.corp.example", "other corp.example", true),
    ("api.corp.example", "https://api.corp.example", true),
    ("api.corp.example", "127.0.0.0/8,", true),
    ("API.Corp.Example", "corp.example", false),
    ("192.0.2.10", "192.0.2.10", false),
    ("192.0.2.10", "192.0.2.1,2.10", true),
    ("192.0.2.10", "192.0.2.10:$PORT", false),
    ("192.0.2.10", "192.0.2.10:443", true),
    ("192.0.2.10", "192.0.2.77/24", false),
    ("192.0.2.10", "192.0.3.0/24,192.0.2.*", true),
    ("192.0.2.10", "a, *", false),
    ("[2001:db8::10]", "2001:DB8:0::10", false),
    ("[2001:db8::10]", "[2001:db8::10]:$PORT", false),
    ("[2001:db8::10]", "2001:db8::/32", false),
    ("[2001:db8::10]", "0.0.0.0/0", true),
    ("127.0.0.1", "", false),
    ("localhost", "", false),
];

/// A cluster's fields, and variables.
pub const CLUSTERS: &[(&str, &str, &str)] = &[
    ("server: '$URL/', $CA", "", "ann"),
    ("server: 'HTTPS://api.corp.example:$PORT', $CA", "", "ann"),
    ("server: 'https://api.corp.example:99999', $CA", "HTTPS_PROXY=$HTTP", "fails"),
    ("server: 'api.corp.example:$PORT', $CA", "", "fails"),
    // `kubectl proxy` would pass on our token, but none is sent in the clear.
    ("server: 'http://$PLAIN/k8s'", "", "bob"),
    ("server: 'http://$PLAIN/k8s/'", "", "bob"),
    ("server: '$URL'", "", "fails"),
    ("server: '$URL'", "SSL_CERT_FILE=sub/ca.crt", "ann"),
    ("server: '$URL', certificate-authority: ca.crt", "", "ann"),
    ("server: '$URL', certificate-authority: ../sub/./ca.crt", "", "ann"),
    ("server: '$URL', certificate-authority: missing", "", "fails"),
    ("server: '$URL', certificate-authority: ann", "SSL_CERT_FILE=sub/ca.crt", "fails"),
    ("server: '$URL', certificate-authority: ca.crt, $CA", "", "fails"),
    ("server: '$URL', certificate-authority-data: $WRAPPED_CA", "", "ann"),
    ("server: '$URL', certificate-authority-data: 's3cret!'", "", "fails"),
    ("server: '$URL', insecure-skip-tls-verify: true", "", "ann"),
    ("server: '$URL', insecure-skip-tls-verify: yes", "", "ann"),
    ("server: '$URL', insecure-skip-tls-verify: 'true'", "", "fails"),
    ("server: '$URL', insecure-skip-tls-verify: true, $CA", "", "fails"),
    ("server: 'https://other.example:$PORT', $CA", "", "fails"),
    ("server: 'https://other.example:$PORT', $CA, tls-server-name: api.invalid", "", "ann"),
    ("server: '$URL', $CA, tls-server-name: other.example", "", "fails"),
    ("server: '$URL', $CA, proxy-url: 'http://$HTTP'", "NO_PROXY=*", "ann by http"),
    ("server: '$URL', $CA, proxy-url: 'https://$TLS'", "HTTPS_PROXY=$HTTP", "ann by https"),
    ("server: '$URL', $CA, proxy-url: ''", "HTTPS_PROXY=$HTTP", "ann by http"),
    ("server: '$URL', $CA, proxy-url: 'ftp://me:s3cret@$HTTP'", "", "fails"),
    ("server: 'https://127.0.0.1:$PORT', $CA, proxy-url: 'http://$HTTP'", "", "ann by http"),
    ("server: 'https://api.invalid', $CA, proxy-url: '$SOCKS'", "", "ann by socks"),
    ("server: 'https://api.invalid', $CA", "HTTPS_PROXY=$SOCKS", "ann by socks"),
    (
        "server: '$URL', $CA, certificate-authority: '', tls-server-name: '', proxy-url: ''",
        "",
        "ann",
    ),
    (
        "server: '$URL', certificate-authority: ca.crt, certificate-authority-data: ~, \
         tls-server-name: ~, proxy-url: ~, insecure-skip-tls-verify: ~, extensions: ~",
        "",
        "ann",
    ),
    ("server: '$URL', $CA, disable-compression: true, Server: x, new: {a: [1]}", "", "ann"),
    ("server: 'https://$CLOSED', server: '$URL', $CA", "", "ann"),
    ("server: '', $CA", "", "fails"),
];

/// A user's fields. `$EXEC` runs a plugin that prints its first argument as the status.
pub const USERS: &[(&str, &str)] = &[
    ("tokenFile: bob", "bob"),
    ("token: $ANN, tokenFile: bob", "bob"),
    ("token: $ANN, tokenFile: missing", "ann"),
    ("token: $ANN, tokenFile: empty", "ann"),
    ("tokenFile: missing", "fails"),
    ("token: s3cret", "fails"),
    ("token: [s3cret]", "fails"),
    (r#"token: "s3cret\nb""#, "fails"),
    ("token: $ANN, username: a, password: s3cret", "fails"),
    ("client-certificate: cat.crt, client-key: cat.key", "cat"),
    ("client-certificate: cat.pem, client-key: cat.pem", "cat"),
    ("client-certificate-data: $WRAPPED_CERT, client-key-data: $WRAPPED_KEY", "cat"),
    ("client-certificate: cat.crt, client-key-data: $WRAPPED_KEY, token: $ANN", "cat"),
    ("client-certificate: cat.crt, token: $ANN", "fails"),
    ("client-key: cat.key, token: $ANN", "ann"),
    (
        "token: $ANN, tokenFile: '', username: '', password: '', as: '', as-uid: '', \
         client-certificate: '', client-certificate-data: '', client-key: '', client-key-data: ''",
        "ann",
    ),
    ("token: '', tokenFile: bob, as-groups: [], as-user-extra: {}", "bob"),
    (
        "token: $ANN, tokenFile: ~, username: ~, password: ~, as: ~, as-uid: ~, as-groups: ~, \
         as-user-extra: ~, client-certificate: ~, client-certificate-data: ~, client-key: ~, \
         client-key-data: ~, exec: ~, auth-provider: ~",
        "ann",
    ),
    ("token: $ADMIN, as: jo", "jo"),
    ("token: $ADMIN, as: jö, as-uid: '7', as-user-extra: {a.example/b: [c, d]}", "jö"),
    ("token: $ADMIN, as: jo, as-groups: [a, 'system:masters']", "an admin"),
    ("token: $ADMIN, as-groups: [a]", "fails"),
    (r#"token: $ADMIN, as: "jo\nb""#, "fails"),
    (r#"exec: {$EXEC, args: ['"token": "$BOB"', '']}"#, "bob"),
    (r#"exec: {$EXEC, args: ['"token": "$BOB"'], env: ~, installHint: ''}, token: ''"#, "bob"),
    (r#"exec: {$EXEC, args: ['"token": "$BOB"']}, token: $ANN"#, "ann"),
    (
        r#"exec: {$EXEC, args: ['"token": "$BOB"']}, client-certificate: cat.pem, client-key: cat.pem"#,
        "cat",
    ),
    (
        r#"exec: {$EXEC, args: ['"token": "$BOB", "expirationTimestamp": "2001-01-01T00:00:00Z"']}"#,
        "bob",
    ),
    (
        r#"exec: {$EXEC, args: ['"token": "$BOB", "expirationTimestamp": "9999-12-31T23:59:59Z"']}"#,
        "bob",
    ),
    (r#"exec: {$EXEC, args: ['"token": "$BOB", "expirationTimestamp": "s3cret"']}"#, "fails"),
    (
        r#"exec: {$EXEC, args: ['"clientCertificateData": $CERT_PEM, "clientKeyData": $KEY_PEM']}"#,
        "cat",
    ),
    (r#"exec: {$EXEC, args: ['"token": "s3cret\nb"']}"#, "fails"),
    (r#"exec: {$EXEC, args: ['"token": ""']}"#, "fails"),
    (
        r#"exec: {$EXEC, env: [{name: STATUS, value: '"token": "$BOB"'}, {name: B, value: ''}]}"#,
        "bob",
    ),
    (r#"exec: {$EXEC, args: ['"token": "$BOB"', '$URL'], provideClusterInfo: true}"#, "bob"),
    (r#"exec: {$EXEC, args: ['"token": "$BOB"', '$URL']}"#, "fails"),
    (r#"exec: {$EXEC, args: ['"token": "$BOB"', '"interactive":false']}"#, "bob"),
    (r#"exec: {$EXEC, args: ['"token": "$BOB"'], interactiveMode: Always}"#, "fails"),
    (
        r#"exec: {$EXEC, args: ['"token": "$BOB"'], apiVersion: client.authentication.k8s.io/v1}"#,
        "fails",
    ),
    (r#"exec: {$EXEC, command: sh, args: [sub/plugin, '"token": "$BOB"']}"#, "bob"),
    (r#"exec: {$EXEC, command: plugin, args: ['"token": "$BOB"']}"#, "fails"),
    ("auth-provider: {name: gcp, config: {access-token: $BOB, id-token: $BOB}}", "fails"),
    (
        "auth-provider: {name: oidc, config: {id-token: $BOB, client-id: a, idp-issuer-url: 'https://$CLOSED'}}",
        "bob",
    ),
];

/// `KUBECONFIG`, and flags. `ann.yaml` and `bob.yaml` are whole kubeconfigs with the same names.
pub const FILES: &[(&str, &str, &str)] = &[
    ("sub/ann.yaml:sub/bob.yaml", "", "ann"),
    (":missing:sub/empty::sub/bob.yaml:sub/ann.yaml:sub/bob.yaml:", "", "bob"),
    ("user.yaml:sub/ann.yaml", "", "bob"),
    ("context.yaml:sub/ann.yaml:user.yaml", "", "cat"),
    ("context.yaml:sub/ann.yaml:user.yaml", "--context=c", "ann"),
    ("sub/ann.yaml", "--context=", "ann"),
    ("sub/ann.yaml", "--context=other", "fails"),
    ("sub/ann.yaml", "--kubeconfig=sub/bob.yaml", "bob"),
    ("sub/ann.yaml", "--kubeconfig=missing", "fails"),
    ("sub/ann.yaml:sub/bob", "", "fails"),
    ("sub/ann.yaml:sub", "", "fails"),
    ("twice.yaml:sub/ann.yaml", "", "fails"),
    ("group.yaml:sub/ann.yaml", "--as=al", "an admin"),
    ("group.yaml:sub/ann.yaml", "--as=al --as-group=a", "al"),
];

/// What kubectl refuses, though it can mean only one thing: a cluster's fields and a user's.
pub const OURS_ALONE: &[(&str, &str, &str)] = &[
    ("server: '$URL', $CA", r#"token: "$ANN\n""#, "ann"),
    ("server: '$URL', $CA, proxy-url: '$HTTP'", "token: $ANN", "ann by http"),
];
