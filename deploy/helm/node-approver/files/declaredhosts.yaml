group: node-approver.io
scope: Namespaced
names: {kind: DeclaredHost, listKind: DeclaredHostList, plural: declaredhosts, singular: declaredhost}
versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
      - {name: State, type: string, jsonPath: .status.state}
      - {name: Join until, type: string, jsonPath: .spec.joinUntil}
      - {name: Joined, type: date, jsonPath: .status.joinedAt}
      - {name: Addresses, type: string, jsonPath: .spec.addresses}
      - {name: Requester, type: string, jsonPath: .spec.requester, priority: 1}
      - {name: Reopened until, type: string, jsonPath: .status.reopenedUntil, priority: 1}
      - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
    schema:
      openAPIV3Schema:
        description: A machine that may be the node of this name. It counts only in the approver's namespace.
        type: object
        x-kubernetes-validations:
          - rule: "!has(self.spec) || !has(self.spec.name) || self.spec.name == self.metadata.name"
            message: spec.name must be the object's own name
        properties:
          spec:
            type: object
            properties:
              name:
                description: The name of its Node, which is the object's own. It may be left out.
                type: string
                maxLength: 253
              addresses:
                description: The other DNS names and the IP addresses that its serving certificate may have.
                type: array
                items:
                  type: string
                  maxLength: 253
                  anyOf:
                    - format: ipv4
                      pattern: '^((0|[1-9][0-9]*)\.?){4}$'
                    - format: ipv6
                    - pattern: '^([\w-]{1,63}\.)*[\w-]*[A-Za-z_-][\w-]*\.?$'
              joinUntil:
                description: One machine may join until this time. After a join, only a later time admits another.
                type: string
                format: date-time
                pattern: '^[0-8]\d{3}-'
              keys:
                description: Its SSH host keys, its TPM's key or its tokens' subject. Its client requests need a proof by one of them.
                # Or the API server would drop a key with nothing after it, and the demand with it.
                nullable: true
                type: array
                items:
                  type: string
                  pattern: '^((ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp(256|384|521)) AAAA[A-Za-z0-9+/=]+( .*)?|(?i:tpm-ek:sha256:[0-9a-f]{64})|oidc:[^#]+#.+)\s*$'
              requester:
                description: The user name of a credential that it alone has, and must join with.
                nullable: true
                type: string
                minLength: 1
                maxLength: 1024
                x-kubernetes-validations:
                  - rule: "!self.matches('(^|:)[a-z0-9]{6}[.][a-z0-9]{16}$')"
                    message: "this holds a token's secret; write system:bootstrap: and the part before the dot"
          status:
            type: object
            default: {state: Declared}
            properties:
              state:
                description: Joined means that its window is shut.
                type: string
                enum: [Declared, Joined, Reopened]
              joinedAt:
                description: When a machine last joined as it.
                type: string
                format: date-time
              keySHA256:
                description: The public key that was let in then.
                type: string
                pattern: '^[0-9a-f]{64}$'
              nodeUID:
                description: Of its last Node.
                type: string
              usedUntil:
                description: The latest joinUntil under which a machine has joined.
                type: string
                format: date-time
              reopenedUntil:
                description: The end of the window that `node-approver hosts reopen` has opened.
                type: string
                format: date-time
              reopenedWith:
                description: The joinUntil at that time. Changing or removing it shuts the reopened window.
                type: string
                format: date-time
