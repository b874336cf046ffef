"""The papers that methods paragraphs cite, by the keys in `Methods.citations`."""

CITATIONS: dict[str, str] = {
    "albert1993": "Albert JH, Chib S (1993). Bayesian analysis of binary and polychotomous response data. "
    "Journal of the American Statistical Association 88:669-679.",
    "alenazi2019": "Alenazi AA, Cox A, Juarez M, Lin W-Y, Walters K (2019). Bayesian variable selection using "
    "partially observed categorical prior information in fine-mapping association studies. "
    "Genetic Epidemiology 43:690-703.",
    "aranzana2005": "Aranzana MJ, Kim S, Zhao K, et al. (2005). Genome-wide association mapping in Arabidopsis "
    "identifies previously known flowering time and pathogen resistance genes. PLoS Genetics 1:e60.",
    "bates2015": "Bates D, Mächler M, Bolker B, Walker S (2015). Fitting linear mixed-effects models using lme4. "
    "Journal of Statistical Software 67(1):1-48.",
    "beaumont2002": "Beaumont MA, Zhang W, Balding DJ (2002). Approximate Bayesian computation in population "
    "genetics. Genetics 162:2025-2035.",
    "beaumont2009": "Beaumont MA, Cornuet J-M, Marin J-M, Robert CP (2009). Adaptive approximate Bayesian "
    "computation. Biometrika 96:983-990.",
    "blum2010": "Blum MGB, François O (2010). Non-linear regression models for approximate Bayesian computation. "
    "Statistics and Computing 20:63-73.",
    "buliksullivan2015a": "Bulik-Sullivan BK, Loh P-R, Finucane HK, et al. (2015). LD Score regression distinguishes "
    "confounding from polygenicity in genome-wide association studies. Nature Genetics 47:291-295.",
    "buliksullivan2015b": "Bulik-Sullivan B, Finucane HK, Anttila V, et al. (2015). An atlas of genetic correlations "
    "across human diseases and traits. Nature Genetics 47:1236-1241.",
    "carbonetto2012": "Carbonetto P, Stephens M (2012). Scalable variational inference for Bayesian variable selection "
    "in regression, and its accuracy in genetic association studies. Bayesian Analysis 7:73-108.",
    "chen2016": "Chen H, Wang C, Conomos MP, et al. (2016). Control for population structure and relatedness for "
    "binary traits in genetic association studies via logistic mixed models. American Journal of Human Genetics "
    "98:653-666.",
    "cole1992": "Cole TJ, Green PJ (1992). Smoothing reference centile curves: the LMS method and penalized "
    "likelihood. Statistics in Medicine 11:1305-1319.",
    "dempster1977": "Dempster AP, Laird NM, Rubin DB (1977). Maximum likelihood from incomplete data via the EM "
    "algorithm. Journal of the Royal Statistical Society B 39:1-38.",
    "devlin1999": "Devlin B, Roeder K (1999). Genomic control for association studies. Biometrics 55:997-1004.",
    "eilers1996": "Eilers PHC, Marx BD (1996). Flexible smoothing with B-splines and penalties. Statistical Science "
    "11:89-121.",
    "erbe2012": "Erbe M, Hayes BJ, Matukumalli LK, et al. (2012). Improving accuracy of genomic predictions within and "
    "between dairy cattle breeds with imputed high-density single nucleotide polymorphism panels. "
    "Journal of Dairy Science 95:4114-4129.",
    "finucane2015": "Finucane HK, Bulik-Sullivan B, Gusev A, et al. (2015). Partitioning heritability by functional "
    "annotation using genome-wide association summary statistics. Nature Genetics 47:1228-1235.",
    "finucane2018": "Finucane HK, Reshef YA, Anttila V, et al. (2018). Heritability enrichment of specifically "
    "expressed genes identifies disease-relevant tissues and cell types. Nature Genetics 50:621-629.",
    "firth1993": "Firth D (1993). Bias reduction of maximum likelihood estimates. Biometrika 80:27-38.",
    "giambartolomei2014": "Giambartolomei C, Vukcevic D, Schadt EE, et al. (2014). Bayesian test for colocalisation "
    "between pairs of genetic association studies using summary statistics. PLoS Genetics 10:e1004383.",
    "golan2014": "Golan D, Lander ES, Rosset S (2014). Measuring missing heritability: inferring the contribution of "
    "common variants. Proceedings of the National Academy of Sciences 111:E5272-E5281.",
    "griffin2010": "Griffin JE, Brown PJ (2010). Inference with normal-gamma prior distributions in regression "
    "problems. Bayesian Analysis 5:171-188.",
    "habier2011": "Habier D, Fernando RL, Kizilkaya K, Garrick DJ (2011). Extension of the Bayesian alphabet for "
    "genomic selection. BMC Bioinformatics 12:186.",
    "henderson1975": "Henderson CR (1975). Best linear unbiased estimation and prediction under a selection model. "
    "Biometrics 31:423-447.",
    "hobolth2008": "Hobolth A (2008). A Markov chain Monte Carlo expectation maximization algorithm for statistical "
    "analysis of DNA sequence evolution with neighbor-dependent substitution rates. Journal of Computational and "
    "Graphical Statistics 17:138-162.",
    "hoggart2008": "Hoggart CJ, Whittaker JC, De Iorio M, Balding DJ (2008). Simultaneous analysis of all SNPs in "
    "genome-wide and re-sequencing association studies. PLoS Genetics 4:e1000130.",
    "houseman2012": "Houseman EA, Accomando WP, Koestler DC, et al. (2012). DNA methylation arrays as surrogate "
    "measures of cell mixture distribution. BMC Bioinformatics 13:86.",
    "houseman2014": "Houseman EA, Molitor J, Marsit CJ (2014). Reference-free cell mixture adjustments in analysis of "
    "DNA methylation data. Bioinformatics, doi:10.1093/bioinformatics/btu029.",
    "knapp2003": "Knapp G, Hartung J (2003). Improved tests for a random effects meta-regression with a single "
    "covariate. Statistics in Medicine 22:2693-2710.",
    "li2025": "Li Y, Pawitan Y, Shen X (2025). An enhanced framework for local genetic correlation analysis. "
    "Nature Genetics 57:1053-1058.",
    "lloydjones2019": "Lloyd-Jones LR, Zeng J, Sidorenko J, et al. (2019). Improved polygenic prediction by Bayesian "
    "multiple regression on summary statistics. Nature Communications 10:5086.",
    "louis1982": "Louis TA (1982). Finding the observed information matrix when using the EM algorithm. Journal of "
    "the Royal Statistical Society B 44:226-233.",
    "loh2015": "Loh PR, Tucker G, Bulik-Sullivan BK, et al. (2015). Efficient Bayesian mixed-model analysis increases "
    "association power in large cohorts. Nature Genetics 47:284-290.",
    "macleod2016": "MacLeod IM, Bowman PJ, Vander Jagt CJ, et al. (2016). Exploiting biological priors and sequence "
    "variants enhances QTL discovery and genomic prediction of complex traits. BMC Genomics 17:144.",
    "marjoram2003": "Marjoram P, Molitor J, Plagnol V, Tavaré S (2003). Markov chain Monte Carlo without likelihoods."
    " Proceedings of the National Academy of Sciences 100:15324-15328.",
    "meuwissen2001": "Meuwissen THE, Hayes BJ, Goddard ME (2001). Prediction of total genetic value using genome-wide "
    "dense marker maps. Genetics 157:1819-1829.",
    "molitor2010": "Molitor J, Papathomas M, Jerrett M, Richardson S (2010). Bayesian profile regression with an "
    "application to the National Survey of Children's Health. Biostatistics 11:484-498.",
    "mitra2013": "Mitra R, Müller P, Liang S, Yue L, Ji Y (2013). A Bayesian graphical model for ChIP-Seq data on "
    "histone modifications. Journal of the American Statistical Association.",
    "ning2020": "Ning Z, Pawitan Y, Shen X (2020). High-definition likelihood inference of genetic correlations across "
    "human complex traits. Nature Genetics 52:859-864.",
    "oconnor2021": "O'Connor LJ (2021). The distribution of common-variant effect sizes. Nature Genetics 53:1243-1249.",
    "opper2001": "Opper M, Winther O (2001). Adaptive and self-averaging Thouless-Anderson-Palmer mean-field theory "
    "for probabilistic modeling. Physical Review E 64:056131.",
    "park2008": "Park T, Casella G (2008). The Bayesian Lasso. "
    "Journal of the American Statistical Association 103:681-686.",
    "patterson1971": "Patterson HD, Thompson R (1971). Recovery of inter-block information when block sizes are "
    "unequal. Biometrika 58:545-554.",
    "price2006": "Price AL, Patterson NJ, Plenge RM, et al. (2006). Principal components analysis corrects for "
    "stratification in genome-wide association studies. Nature Genetics 38:904-909.",
    "rangan2011": "Rangan S (2011). Generalized approximate message passing for estimation with random linear mixing. "
    "IEEE International Symposium on Information Theory, 2168-2172.",
    "salakhutdinov2003": "Salakhutdinov R, Roweis S (2003). Adaptive overrelaxed bound optimization methods. "
    "Proceedings of the 20th International Conference on Machine Learning.",
    "skovgaard1987": "Skovgaard IM (1987). Saddlepoint expansions for conditional distributions. Journal of Applied "
    "Probability 24:875-887.",
    "sovio2011": "Sovio U, Mook-Kanamori DO, Warrington NM, et al. (2011). Association between common variation at "
    "the FTO locus and changes in body mass index from infancy to late childhood: the complex nature of genetic "
    "association through growth and development. PLoS Genetics 7:e1001307.",
    "speed2020": "Speed D, Holmes J, Balding DJ (2020). Evaluating and improving heritability models using summary "
    "statistics. Nature Genetics 52:458-462.",
    "talts2018": "Talts S, Betancourt M, Simpson D, Vehtari A, Gelman A (2018). Validating Bayesian inference "
    "algorithms with simulation-based calibration. arXiv:1804.06788.",
    "ubaru2017": "Ubaru S, Chen J, Saad Y (2017). Fast estimation of tr(f(A)) via stochastic Lanczos quadrature. "
    "SIAM Journal on Matrix Analysis and Applications 38:1075-1099.",
    "vehtari2021": "Vehtari A, Gelman A, Simpson D, Carpenter B, Bürkner P-C (2021). Rank-normalization, folding, and "
    "localization: an improved R-hat for assessing convergence of MCMC. Bayesian Analysis 16:667-718.",
    "verbyla2009": "Verbyla KL, Hayes BJ, Bowman PJ, Goddard ME (2009). Accuracy of genomic selection using stochastic "
    "search variable selection in Australian Holstein Friesian dairy cattle. Genetics Research 91:307.",
    "wakefield2009": "Wakefield J (2009). Bayes factors for genome-wide association studies: comparison with P-values. "
    "Genetic Epidemiology 33:79-86.",
    "wallace2020": "Wallace C (2020). Eliciting priors and relaxing the single causal variant assumption in "
    "colocalisation analyses. PLoS Genetics 16:e1008720.",
    "wallace2021": "Wallace C (2021). A more accurate method for colocalisation analysis allowing for multiple causal "
    "variants. PLoS Genetics 17:e1009440.",
    "walters2021": "Walters K, Cox A, Yaacob H (2021). Genetic Epidemiology 45:386-401, doi:10.1002/gepi.22375.",
    "wang2017": "Wang J, Zhao Q, Hastie T, Owen AB (2017). Confounder adjustment in multiple hypothesis testing. "
    "Annals of Statistics 45:1863-1894.",
    "wang2020": "Wang G, Sarkar A, Carbonetto P, Stephens M (2020). A simple new approach to variable selection in "
    "regression, with application to genetic fine mapping. Journal of the Royal Statistical Society B 82:1273-1300.",
    "willer2010": "Willer CJ, Li Y, Abecasis GR (2010). METAL: fast and efficient meta-analysis of genomewide "
    "association scans. Bioinformatics 26:2190-2191.",
    "yao2020": "Yao DW, O'Connor LJ, Price AL, Gusev A (2020). Quantifying genetic effects on disease mediated by "
    "assayed gene expression levels. Nature Genetics, doi:10.1038/s41588-020-0625-2.",
    "zeng2018": "Zeng J, de Vlaming R, Wu Y, et al. (2018). Signatures of negative selection in the genetic "
    "architecture of human complex traits. Nature Genetics 50:746-753.",
    "zeng2021": "Zeng J, Xue A, Jiang L, et al. (2021). Widespread signatures of natural selection across human "
    "complex traits and functional genomic categories. Nature Communications 12:1164.",
    "zhao2021": "Zhao Z, Yi Y, Song J, et al. (2021). PUMAS: fine-tuning polygenic risk scores with GWAS summary "
    "statistics. Genome Biology 22:257.",
    "zheng2024": "Zheng Z, Liu S, Sidorenko J, et al. (2024). Leveraging functional genomic annotations and genome "
    "coverage to improve polygenic prediction of complex traits within and between ancestries. "
    "Nature Genetics 56:767-777.",
    "zhou2012": "Zhou X, Stephens M (2012). Genome-wide efficient mixed-model analysis for association studies. "
    "Nature Genetics 44:821-824.",
    "zhou2013": "Zhou X, Carbonetto P, Stephens M (2013). Polygenic modeling with Bayesian sparse linear mixed models. "
    "PLoS Genetics 9:e1003264.",
    "zhou2018": "Zhou W, Nielsen JB, Fritsche LG, et al. (2018). Efficiently controlling for case-control imbalance "
    "and sample relatedness in large-scale genetic association studies. Nature Genetics 50:1335-1341.",
    "zou2022": "Zou Y, Carbonetto P, Wang G, Stephens M (2022). Fine-mapping from summary data with the "
    '"Sum of Single Effects" model. PLoS Genetics 18:e1010299.',
}
