/* Linked into the agent. The kernel maps a program in blocks of 64 KiB or more, so code that an idle
 * agent never runs is resident too if it lies beside code that it does run. This moves such code to
 * the end, by words in its functions' names. A word that stops matching only costs memory. */
SECTIONS {
  .text.not_idle : {
    /* The API client */
    *(.text.*node_approver_api* .text.*futures* .text.*tower*)
    *(.text.*hyper* .text.*http* .text.*N6rustls* .text.*rustls..* .text.*webpki*)
    *(.text.*regex* .text.*aho_corasick* .text.*memchr*)
    /* JSON and YAML */
    *(.text.*serde* .text.*granit_parser* .text.*annotate_snippets* .text.*encoding_rs*)
    /* Proofs and new keys */
    *(.text.*node_approver_proof* .text.*ssh_* .text.*tpm* .text.*num_bigint*)
    *(.text.*aws_lc_rs* .text.*jsonwebtoken* .text.*rcgen* .text.*yasna*)
    /* Collections, help and backtraces */
    *(.text.*4sort* .text.*btree* .text.*help_template* .text.*strtime*)
    *(.text.*backtrace* .text.*gimli* .text.*addr2line* .text.*rustc_demangle*)
  }
} INSERT AFTER .text;
