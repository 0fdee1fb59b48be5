#![no_main]

verger_fuzz::fuzz_programs!(verger_fuzz::targets::compiler);
